"""The errors that bad input raises."""


class DataError(ValueError):
    """The data cannot support the request. The message names the column, the sample and a remedy."""


class FormulaError(ValueError):
    """The formula is malformed, unsupported, or names something that the data lack."""
