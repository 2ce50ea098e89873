"""What video and images share: their data sets, the frame cache and its reader."""
