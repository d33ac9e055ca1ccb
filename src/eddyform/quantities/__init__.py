"""Single numbers that follow from the fields of a case, such as a force or a peak."""
