"""Sheets, absences and logs, to and from a study. Nothing here prints."""
