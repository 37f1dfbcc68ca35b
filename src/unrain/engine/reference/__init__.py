"""The reference stage: correcting a picture with the RAW photo of the same shot."""
