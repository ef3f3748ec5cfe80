from . import _load

globals().update(_load("suite.asv_classes").classes(__name__))
