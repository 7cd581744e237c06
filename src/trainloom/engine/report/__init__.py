"""`report.html`: one page about one run or several, which needs no other file and no script."""
