"""`cate`, which leads to four designs: unconfounded arms, a dose, an instrument and fixed effects."""
