from .blend import coefficients as coefficients
