"""``Evaluation`` and ``compare``, which offer the analyses and reports to users."""
