"""What a correct kernel may give: an interval for each element, carried through the spec."""
