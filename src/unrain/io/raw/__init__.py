"""The proprietary RAW formats of camera manufacturers."""
