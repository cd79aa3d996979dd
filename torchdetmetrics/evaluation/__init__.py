"""Everything that is read off matches: AP, operating points, confusion, errors and intervals."""
