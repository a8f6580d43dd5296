//! The kafka connection.
