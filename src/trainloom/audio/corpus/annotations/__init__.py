"""Long recordings with time-aligned text: ELAN, Praat, subtitles, Audacity and Label Studio."""
