"""The quadratic model of one Newton step: its Hessian, and its minimum on a face."""
