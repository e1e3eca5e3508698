//! Made-up kernel files for the components' tests.

use std::{fs, path::Path};

use crate::meter::{Meter, Then};
use crate::{Reading, Result, Source};

pub struct Root(tempfile::TempDir);

impl Root {
    pub fn with(path: &str, text: &str) -> Self {
        let root = Self(tempfile::tempdir().unwrap());
        root.write(path, text);
        root
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

pub fn read<const N: usize>(meter: &mut dyn Meter) -> Result<[Reading; N]> {
    let mut counts = [Reading::exact(0, Source::Kernel); N];
    meter.read(Then::Continue, &mut counts).map(|()| counts)
}
