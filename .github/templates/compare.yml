{% extends "compare.yml.jinja" %}
