"""Estimators in scikit-learn's style. They subclass its classes if it is installed."""

from glmpy.estimators.elastic_net import ElasticNet
from glmpy.estimators.tuned import GlmnetClassifier, GlmnetRegressor

__all__ = ["ElasticNet", "GlmnetClassifier", "GlmnetRegressor"]
