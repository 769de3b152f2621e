//! Old addresses left in files.
