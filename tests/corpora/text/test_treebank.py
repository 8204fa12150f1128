import random

import pytest
from nltk.tree import Tree

from fairseq_divslt.cli import main
from fairseq_divslt.corpora.text.label_corpus import as_typed, read_trees, tree_files
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.label_tokens import label_tokens

GOOD = "(S (NP (PRP I)) (VP (VBD ran)))\n"


def read(tmp_path, text):
    (tmp_path / "trees.ptb").write_bytes(text.encode())
    return read_trees(tmp_path / "trees.ptb")


def test_wrappers_traces_and_function_tags_are_dropped(tmp_path):
    text = "( (S (NP-SBJ=2 (NN A)) (VP-1 (VB b) (NP (-NONE- *T*)) (PRN (-LRB- -LRB-) (NN c)) (-LRB- -LRB-))) )"
    assert [word.label for word in read(tmp_path, text)[0]] == ["S", "VP", "PRN", "NN", "-LRB-"]


def test_switchboards_marks_are_no_words(tmp_path):
    speaker, turn = (
        "( (CODE (SYM SpeakerA1) (. .)) )",
        r"( (S (RM (-DFL- \[)) (NP (PRP I)) (VP (VBD ran)) (-DFL- E_S)) )",
    )
    assert read(tmp_path, f"{speaker}\n{turn}") == [[], *read(tmp_path, GOOD)]


def test_an_editors_hidden_copies_are_no_further_trees(tmp_path):
    (tmp_path / ".ipynb_checkpoints").mkdir()
    for name in ("a.mrg", ".ipynb_checkpoints/a-checkpoint.mrg"):
        (tmp_path / name).write_text(GOOD)
    assert tree_files([tmp_path]) == [tmp_path / "a.mrg"]


def random_tree(draw, depth):
    if not depth or draw.random() < 0.3:
        return Tree(draw.choice(["NN", "VB"]), ["word"])
    return Tree(draw.choice(["S", "VP", "NP"]), [random_tree(draw, depth - 1) for _ in range(draw.randint(1, 3))])


def test_a_words_label_is_the_next_node_in_pre_order_in_any_layout(tmp_path):
    draw = random.Random(0)
    trees = [random_tree(draw, 5) for _ in range(100)]
    expected = []
    for tree in trees:
        nodes = [tree[place] for place in tree.treepositions("preorder")]
        after_words = [nodes[0], *(nodes[n + 1] for n, node in enumerate(nodes[:-1]) if isinstance(node, str))]
        expected.append([node.label() for node in after_words])
    text = "".join(tree.pformat(draw.choice([20, 10**6])) + draw.choice(["", " ", "\n", "\n\n"]) for tree in trees)
    assert [[w.label for w in tree] for tree in read(tmp_path, "\ufeff" + text.replace("\n", "\r\n"))] == expected


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("(S (NP (PRP I)) (VP (VBD ran))\n", "unbalanced"),
        ("(S (NP (PRP I)) (VP (VBD ran))))\n", "closing bracket too many"),
        ("(S I ran)\n", "neither one word"),
        ("(S " * 100_000, "over 200 deep"),
    ],
    ids=["open", "closed", "bare", "deep"],
)
def test_a_bad_tree_is_named_by_file_and_line(tmp_path, bad, cause):
    with pytest.raises(UserError, match=f"trees.ptb, line 3: .*{cause}"):
        read(tmp_path, GOOD * 2 + bad + GOOD)


def test_an_unbalanced_tree_leaves_no_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trees.ptb").write_text(GOOD + GOOD[:-2])
    assert main(["simul", "prepare-trees", "--train", "trees.ptb", "--out", "out"])
    assert "trees.ptb, line 2" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["trees.ptb"]


@pytest.mark.parametrize("typed", ["“I don’t (cannot) go,”", "&quot; i don &apos;t ( cannot ) go , &quot;"])
def test_training_tokens_are_those_of_run_time(tmp_path, typed):
    leaves = ["``", "I", "do", "n't", "-LRB-", "can", "not", "-RRB-", "go", ",", "''"]
    (tree,) = read(tmp_path, f"(S {' '.join(f'(X {leaf})' for leaf in leaves)})")
    assert [token for token, _ in as_typed(tree, True)] == [
        t for word in typed.split() for t in label_tokens(word, True)
    ]
