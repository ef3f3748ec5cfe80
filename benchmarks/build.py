from . import classes

globals().update(classes(__name__))
