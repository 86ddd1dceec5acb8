//! Training with real processes: one run at any size, through any failure.

mod access;
mod any_size;
mod chaos;
mod checkpoints;
mod coordinator_faults;
mod damage;
mod distilling;
mod machine;
mod mistakes;
mod ownership;
mod released;
mod resuming;
mod scale;
mod signals;
mod site;
mod storage_faults;
mod trainer_faults;
