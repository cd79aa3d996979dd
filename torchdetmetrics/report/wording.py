"""What the report calls each kind of error and change, and what it advises."""

# By TIDE's kind: the title, the meaning, and what usually helps.
ERRORS = {
    "class": (
        "Classification",
        "The detection is on an object of another class.",
        "Check the labels of the confused classes, or merge them.",
    ),
    "localization": (
        "Localization",
        "The class is right, but the detection is badly placed.",
        "Check that labels are tight, and try a higher resolution.",
    ),
    "both": (
        "Class and place",
        "The detection is badly placed on an object of another class.",
        "Look for objects that overlap or lack a label.",
    ),
    "duplicate": (
        "Duplicate",
        "The detection is on an object that another has found.",
        "Try stricter non-maximum suppression.",
    ),
    "background": (
        "Background",
        "The detection is near no labeled object.",
        "Look for missing labels, and train on more such scenes.",
    ),
    "missed": (
        "Undetected",
        "No detection would find the object, even with a better class or place.",
        "Train on more such objects, or at a higher resolution.",
    ),
}
CHANGE_TEXTS = {
    "found": ("Fixed: objects now found", "{a} misses them, and {b} finds them."),
    "false_positive_removed": ("Fixed: false positives gone", "{a} has them, and {b} does not."),
    "lost": ("Broken: objects now missed", "{a} finds them, and {b} misses them."),
    "false_positive_added": ("Broken: new false positives", "{b} has them, and {a} does not."),
}
# The headings that printed tables have, in the terms of the page.
HEADINGS = {
    "P": "precision",
    "R": "recall",
    "hits": "true positives",
    "false alarms": "false positives",
    "misses": "missed",
    "false_negatives": "missed",
    "score": "threshold",
    "f1": "F1",
    "map": "mAP",
}
