"""The English words by which the start of a sentence is guessed where no stop marks it."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words that often start a sentence. Written with a capital, they seldom do anything else.
STARTERS = _words(
    "a after all also although an and as at because before both but children each eight every five for four he her "
    "here his how however if in it its man many meanwhile men most my nine now on one our people seven several she "
    "six so some ten that the their then there these they this those three two we what when where while who why "
    "woman women yet you young"
)

# In text without capitals, only these are any sign of a new sentence or clause.
CLAUSE_STARTERS = _words("a an because but four he i now several she so the there they three two we")

# No sentence ends with one of these.
LINKING = _words(
    "a about across against along an and are around as at behind beside between but by for from had has have in "
    "into is like near of on onto or over than that the through to toward towards under was were while with without"
)

# After these nouns, `A` is a letter and no article.
LETTERED = _words("class grade group hepatitis plan series type vitamin")
