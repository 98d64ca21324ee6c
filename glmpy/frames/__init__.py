"""Frames, arrays and lazy sources as columns: conversion, labels, levels and missing values."""
