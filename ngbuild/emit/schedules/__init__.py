"""Schedules that suit any machine, given its way to visit the places of a tensor."""
