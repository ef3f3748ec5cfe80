"use strict";

startTable();
Promise.all([startHistory(), drawFigures()]).then(() => {
  document.body.dataset.drawn = "";
});
