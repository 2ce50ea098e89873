"""Loggers: plugins that send the numbers of a training to an experiment tracker."""
