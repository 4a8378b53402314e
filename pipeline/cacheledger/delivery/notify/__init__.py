"""Notify: send each channel the conditions that started, worsened or cleared since its last notification."""
