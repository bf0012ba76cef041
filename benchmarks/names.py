"""What the benchmarks go through. Importing the heads would load torch, whose memory a command's peak would count."""

HEADS = ("topdown", "topdown-relu", "coattention", "coattention-alternating", "han")
CAPTIONERS = ("topdown-caption", "show-attend-tell", "semantic-attention")
FORMATS = ("parquet", "webdataset", "tsv", "lxmert-tsv", "oscar-tsv", "hdf5", "npz", "mmf-lmdb", "scene-graphs")
NOT_IMPORTED = ("webdataset", "scene-graphs")
