"""What the benchmarks go through. Importing the heads would load torch, whose memory a command's peak would count."""

HEADS = ("topdown", "topdown-relu", "coattention", "coattention-alternating", "han")
CAPTIONERS = ("topdown-caption", "show-attend-tell", "semantic-attention")
