"""The loop of labelling: which samples to label, a page to do it on, and which labels to look at again."""
