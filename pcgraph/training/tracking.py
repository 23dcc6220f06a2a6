from contextlib import contextmanager
@contextmanager
def tracked(*a):
    yield []
