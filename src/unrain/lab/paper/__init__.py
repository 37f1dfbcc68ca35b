"""The paper's test ISPs, its data set, and its four tables."""
