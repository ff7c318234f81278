from .blend import coefficients as coefficients
from .vendors import subset_errors as subset_errors
from .vendors import vendor_methods as vendor_methods
from .vendors import vendor_weights as vendor_weights
from .bivariate import prior_posterior as prior_posterior
from .bivariate import selected_density as selected_density
from .bivariate import weight_surface as weight_surface
