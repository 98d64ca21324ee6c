"""scikit-learn estimators."""

from glmpy.estimators.elastic_net import ElasticNet
from glmpy.estimators.tuned import GlmnetClassifier, GlmnetRegressor

__all__ = ["ElasticNet", "GlmnetClassifier", "GlmnetRegressor"]
