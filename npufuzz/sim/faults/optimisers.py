"""Faults in optimiser steps and gradient scaling."""
