"""What the rating page and the live page share: their servers' plumbing, their colours and a few scripts."""
