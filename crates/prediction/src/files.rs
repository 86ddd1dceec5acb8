//! The files that a command line names.

use std::path::{Path, PathBuf};

use anyhow::Result;
use common::fault::refuse;
use ingest::MediaKind;
use walkdir::WalkDir;

/// Every file that was named or lies under a named folder is in one of the two lists.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<PathBuf>,
    /// The folders' files that are neither images nor videos.
    pub left_out: Vec<PathBuf>,
}

/// Each named file, and the images and videos under each named folder, in the order of their names.
pub fn list_files(paths: &[PathBuf]) -> Result<Listing> {
    let mut listing = Listing::default();
    for path in paths {
        if !path.exists() {
            refuse!("there is no file or folder at {}; check the path", path.display());
        }
        if !path.is_dir() {
            listing.files.push(path.clone());
            continue;
        }
        let found_before = listing.files.len();
        for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) if entry.file_type().is_file() && may_be_media(entry.path()) => {
                    listing.files.push(entry.into_path())
                }
                Ok(entry) => listing.left_out.push(entry.into_path()),
                // A link to a folder above it leads to no new file.
                Err(error) if error.loop_ancestor().is_some() => {}
                // What cannot be opened gets the result "unreadable" rather than none.
                Err(error) => listing.files.push(error.path().unwrap_or(path).into()),
            }
        }
        if listing.files.len() == found_before {
            refuse!("the folder {} holds no images or videos; check the path", path.display());
        }
    }
    Ok(listing)
}

/// False only if neither the name nor the content is that of an image or a video.
fn may_be_media(path: &Path) -> bool {
    ingest::is_media(path) || !matches!(MediaKind::of_file(path), Ok(None))
}
