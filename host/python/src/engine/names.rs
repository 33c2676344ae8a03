//! The names under which regions are published. A name keeps its region alive.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use tidewire::Region;

#[derive(Default)]
pub struct RegionNames {
    regions: HashMap<String, Arc<Region>>,
    /// The names of each region, by the address of its `Arc`.
    names: HashMap<usize, HashSet<String>>,
}

impl RegionNames {
    /// Gives a region a name, and returns the region that had that name before.
    pub fn insert(&mut self, name: String, region: Arc<Region>) -> Option<Arc<Region>> {
        let before = self.remove(&name);
        self.names.entry(Arc::as_ptr(&region).addr()).or_default().insert(name.clone());
        self.regions.insert(name, region);
        before
    }

    pub fn remove(&mut self, name: &str) -> Option<Arc<Region>> {
        let region = self.regions.remove(name)?;
        let key = Arc::as_ptr(&region).addr();
        if self.names.get_mut(&key).is_some_and(|names| names.remove(name) && names.is_empty()) {
            self.names.remove(&key);
        }
        Some(region)
    }

    /// Removes every name of a region, and returns them.
    pub fn remove_all(&mut self, region: &Arc<Region>) -> HashSet<String> {
        let names = self.names.remove(&Arc::as_ptr(region).addr()).unwrap_or_default();
        names.iter().for_each(|name| _ = self.regions.remove(name));
        names
    }
}
