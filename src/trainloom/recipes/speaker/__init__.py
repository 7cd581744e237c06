"""Speaker encoders: CAM++, trained to tell voices apart."""
