"""Other solvers on the designs, and the record of their runs."""
