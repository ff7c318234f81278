from .blend import coefficients as coefficients
from .vendors import subset_errors as subset_errors
from .vendors import vendor_methods as vendor_methods
from .vendors import vendor_weights as vendor_weights
