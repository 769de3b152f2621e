//! Machine configs: reading, rewriting and editing them as text.
