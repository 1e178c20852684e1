// The search reads a leading dash as "without this word", so a flag is searched for by its name.
document.querySelector(".md-search__input").addEventListener("input", ({ target }) => {
  if (/(^|\s)--/.test(target.value)) target.value = target.value.replace(/(^|\s)--/g, "$1");
});
