"""A bivariate normal parent seen through a weight function.

Throughout, ``params`` has one row for each parameter set, with the columns mu_x, mu_y, sigma_x, sigma_y,
rho and then the weight function's own parameters. ``data`` has one row for each unit, and two columns.
"""
