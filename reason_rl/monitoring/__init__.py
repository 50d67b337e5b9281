"""What a run says about itself: alarms and report.html, both made from its files alone."""
