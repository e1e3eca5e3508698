//! What vpapi measures with, on the host and in the guest.
