//! Each process's name and mappings, as a recording is replayed. No IO.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use vpapi::sampling::{Mapping, Origin};

#[derive(Default)]
pub struct Processes {
    all: FxHashMap<u32, Process>,
    thread_names: FxHashMap<u32, Rc<str>>,
}

#[derive(Clone, Default)]
struct Process {
    name: Option<Rc<str>>,
    /// By their first addresses. None overlaps another. A child shares them until it maps.
    regions: Rc<BTreeMap<u64, Region>>,
}

#[derive(Clone, Copy)]
struct Region {
    end: u64,
    /// Added to an address, it gives the place in the file.
    shift: u64,
    image: usize,
}

impl Processes {
    /// A process is called after its first thread.
    pub fn name(&mut self, origin: Origin, name: &str, exec: bool) {
        self.thread_names.insert(origin.thread, name.into());
        let process = self.all.entry(origin.process).or_default();
        if exec {
            process.regions = Rc::default();
        }
        if origin.thread == origin.process || process.name.is_none() {
            process.name = Some(name.into());
        }
    }

    pub fn fork(&mut self, child: Origin, parent: Origin) {
        if let Some(name) = self.thread_names.get(&parent.thread) {
            self.thread_names.insert(child.thread, name.clone());
        }
        if child.process != parent.process {
            let copy = self.all.get(&parent.process).cloned().unwrap_or_default();
            self.all.insert(child.process, copy);
        }
    }

    /// The new mapping replaces the parts of others that it covers.
    pub fn map(&mut self, process: u32, mapping: &Mapping, image: usize) {
        let regions = Rc::make_mut(&mut self.all.entry(process).or_default().regions);
        let start = mapping.start;
        let end = mapping.start.saturating_add(mapping.length);
        let covered = regions
            .range(..end)
            .rev()
            .take_while(|(_, region)| region.end > start);
        for (first, region) in covered
            .map(|(&first, &region)| (first, region))
            .collect::<Vec<_>>()
        {
            regions.remove(&first);
            regions.extend((first < start).then_some((
                first,
                Region {
                    end: start,
                    ..region
                },
            )));
            regions.extend((region.end > end).then_some((end, region)));
        }
        let shift = mapping.offset.wrapping_sub(start);
        regions.extend((start < end).then_some((start, Region { end, shift, image })));
    }

    pub fn forget(&mut self, process: u32) {
        self.all.remove(&process);
    }

    pub fn name_of(&self, process: u32) -> &str {
        let name = self
            .all
            .get(&process)
            .and_then(|process| process.name.as_deref());
        name.unwrap_or(if process == 0 { "swapper" } else { "[unknown]" })
    }

    pub fn thread_name(&self, origin: Origin) -> &str {
        let name = self.thread_names.get(&origin.thread).map(Rc::as_ref);
        name.unwrap_or_else(|| self.name_of(origin.process))
    }

    /// The image at an address, and the place in its file.
    pub fn locate(&self, process: u32, address: u64) -> Option<(usize, u64)> {
        let (_, region) = self
            .all
            .get(&process)?
            .regions
            .range(..=address)
            .next_back()?;
        (address < region.end).then(|| (region.image, address.wrapping_add(region.shift)))
    }
}

#[test]
fn mappings_are_split_inherited_and_lost_at_an_exec() {
    let origin = |process| Origin {
        process,
        thread: process,
        ..Origin::default()
    };
    let mapping = |start, length| Mapping {
        start,
        length,
        offset: 0x10,
        ..Mapping::default()
    };
    let mut processes = Processes::default();
    processes.map(1, &mapping(0x100, 0x300), 7);
    processes.fork(origin(2), origin(1));
    processes.map(1, &mapping(0x200, 0x100), 8);
    let found = [0xff, 0x1ff, 0x200, 0x300, 0x400].map(|address| processes.locate(1, address));
    assert_eq!(
        found,
        [
            None,
            Some((7, 0x10f)),
            Some((8, 0x10)),
            Some((7, 0x210)),
            None
        ]
    );
    assert_eq!(processes.locate(2, 0x200), Some((7, 0x110)));
    processes.name(origin(2), "other", true);
    assert_eq!(
        (processes.locate(2, 0x200), processes.name_of(2)),
        (None, "other")
    );
}
