//! A bucket as the volume needs it: patient, and with conditional writes that can be trusted.
