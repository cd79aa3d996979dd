"""Likely errors in the ground truth: the evidence, a likelihood for each kind, and one ranking of them all."""

from .ranking import ISSUE_KINDS, LabelIssues, find_label_issues, issue_table

__all__ = ["ISSUE_KINDS", "LabelIssues", "find_label_issues", "issue_table"]
