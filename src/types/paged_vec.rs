//! A vector in shared pages: cloning it copies no element, and a write copies one page at most.

use std::mem;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct PagedVec<T, const PER_PAGE: usize> {
    /// Only the first page is ever short; it doubles as it fills.
    pages: Vec<Arc<[T]>>,
    len: usize,
}

impl<T: Clone + Default, const PER_PAGE: usize> PagedVec<T, PER_PAGE> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Bytes of the pages themselves, without what their elements own.
    pub fn heap_bytes(&self) -> usize {
        self.pages.first().map_or(0, |page| self.pages.len() * (size_of_val(&**page) + 32))
    }

    /// Copies page `part` and all that its elements own, unless it is shared. If there is no such
    /// page, it takes the number of pages from `part`.
    pub fn defragment(&mut self, part: &mut usize) -> Option<usize> {
        const ELEMENT_BYTES: usize = 1024;
        let Some(page) = self.pages.get_mut(*part) else {
            *part -= self.pages.len();
            return None;
        };
        if Arc::get_mut(page).is_some() {
            *page = Arc::from(&**page);
        }
        Some(page.len() * ELEMENT_BYTES)
    }

    /// Returns the new element's index.
    pub fn push(&mut self, element: T) -> u32 {
        let (page, slot) = (self.len / PER_PAGE, self.len % PER_PAGE);
        let blanks = |count| std::iter::repeat_with(T::default).take(count);
        match self.pages.get_mut(page) {
            None => self.pages.push(blanks(if page == 0 { 1 } else { PER_PAGE }).collect()),
            Some(page) if page.len() == slot => {
                *page = Arc::make_mut(page).iter_mut().map(mem::take).chain(blanks(slot)).collect();
            }
            Some(_) => {}
        }
        let index = self.len as u32;
        self.len += 1;
        self[index] = element;
        index
    }

    pub fn pop(&mut self) -> T {
        self.len -= 1;
        let index = self.len as u32;
        let element = mem::take(&mut self[index]);
        self.pages.truncate(self.len.div_ceil(PER_PAGE));
        if self.pages.len() < self.pages.capacity() / 4 {
            self.pages.shrink_to(self.pages.len() * 2);
        }
        element
    }
}

impl<T, const PER_PAGE: usize> Index<u32> for PagedVec<T, PER_PAGE> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.pages[index as usize / PER_PAGE][index as usize % PER_PAGE]
    }
}

impl<T: Clone, const PER_PAGE: usize> IndexMut<u32> for PagedVec<T, PER_PAGE> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut Arc::make_mut(&mut self.pages[index as usize / PER_PAGE])[index as usize % PER_PAGE]
    }
}
