"""Transformers for use before clustering: scaling, factor analysis and table encoding."""

from iadgpu.preprocessing._encoder import TableEncoder
from iadgpu.preprocessing._factors import FactorSummary, PrincipalFactors
from iadgpu.preprocessing._standardizer import Standardizer
from iadgpu.preprocessing._varimax import varimax

__all__ = ["FactorSummary", "PrincipalFactors", "Standardizer", "TableEncoder", "varimax"]
