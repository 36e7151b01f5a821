"""The rules of uploads, wherever they are kept: repeats, receipts and what counts twice."""
