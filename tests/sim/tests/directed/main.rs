//! Behaviours that random runs cannot judge or would seldom reach, each on a world set up by hand.

mod batches;
mod blocks;
mod cancels;
mod closes;
mod connections;
mod deaths;
mod doorbells;
mod failures;
mod fences;
mod firmware;
mod hostile;
mod isolation;
mod methods;
mod near_rails;
mod posting;
mod rails;
mod recovery;
mod scene;
mod storage;
