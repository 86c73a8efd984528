"""Support vector machines, solved by an active set method."""

from iadgpu.svm._svc import SVC

__all__ = ["SVC"]
